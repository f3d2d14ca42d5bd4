from tilery._cli import main

main()
