"""The variables by which `orca-fleet` inside a job finds its way."""

JOB = "ORCA_FLEET_JOB"
# The folder for a worker's reports.
REPORTS = "ORCA_FLEET_JOB_REPORTS"
# The relay's socket that leads to the controller. Only a job that may drive the fleet has it.
SOCKET = "ORCA_FLEET_JOB_SOCKET"
# The id of the job whose grant this one has taken over after a reboot.
FIRST_JOB = "ORCA_FLEET_JOB_FIRST"
# A port that was free on the host when the job started, and that no other living job has.
PORT = "ORCA_FLEET_PORT"
