from orca_fleet import utf8_mode
from orca_fleet.commands.main import main

utf8_mode.enter()
main()
