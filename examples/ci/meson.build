# Nothing here knows of ptd:
#   meson test --wrapper 'ptctl record --mode snapshot --on fail --on crash -o %n.%p.bin --'
project('sum', 'c')
test('sum', executable('sum-test', 'sum-test.c'))
