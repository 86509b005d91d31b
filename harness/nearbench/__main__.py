from nearbench.cli import main

main()
