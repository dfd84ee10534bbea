from orca_fleet.commands.main import main

main()
