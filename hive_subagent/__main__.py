from hive_subagent.cli import main

main()
