from easyloader.cli import main

main()
