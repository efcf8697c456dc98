from statevalue.cli.app import main

main()
