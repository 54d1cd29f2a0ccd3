from imgbuild.cli.main import main

main()
