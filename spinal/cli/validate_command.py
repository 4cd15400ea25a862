"""`spinal validate`."""


def validate() -> None:
    raise NotImplementedError
