from spinal.cli.main import main

main()
