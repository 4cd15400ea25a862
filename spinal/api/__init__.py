"""Joins the runtime to hardware or to the simulator. Users import these names from `spinal`."""
