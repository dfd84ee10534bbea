"""`doctor --self-test`: one job's whole life on `local`, in a scratch fleet.

`runner` owns the scratch folder and all that runs in it. `__main__` is a process of its own, whose
environment names nothing of the user's but their PATH and shell. `report` makes the result fit to send.
"""

STEPS = ("start", "attach", "outage", "merge", "stop")
