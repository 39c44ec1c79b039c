from nodeevictor.cli.main import main

main()
