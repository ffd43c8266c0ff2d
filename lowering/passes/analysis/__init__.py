"""What several passes need to know about a program. Nothing here changes one."""
