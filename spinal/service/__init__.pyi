from .addresses import Listen as Listen
from .addresses import Served as Served
from .client import Client as Client
from .serving import serve as serve
from .serving import serve_briefly as serve_briefly
