from rabbit_setup._cli import main

main()
