from statevalue.cli.app import main

if __name__ == "__main__":  # the workers of a local cluster import this module again
    main()
