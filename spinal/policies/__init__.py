"""Policy files: their spec, how they run, and how they are made from what a trainer wrote."""
