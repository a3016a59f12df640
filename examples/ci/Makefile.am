# Nothing here knows of ptd:
#   make check LOG_COMPILER='ptctl record --mode snapshot --on fail --on crash -o %n.%p.bin --'
check_PROGRAMS = sum-test
TESTS = $(check_PROGRAMS)
