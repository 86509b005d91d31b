from nearbench.cli.main import main

main()
