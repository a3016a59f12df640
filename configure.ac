AC_PREREQ([2.69])
AC_INIT([ptd], [0.1.0])
AC_CONFIG_SRCDIR([libptbuf/ptbuf.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar dist-xz no-dist-gzip -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_USE_SYSTEM_EXTENSIONS
AC_PROG_CC
AM_PROG_AS
AC_PROG_LN_S
AM_PROG_AR
AR_FLAGS=cr
AC_SUBST([ARFLAGS], [cr])
LT_INIT([disable-static])
AS_CASE([$host], [x86_64-*linux*], [], [AC_MSG_ERROR([ptd runs on x86-64 Linux only])])

dnl Each of these takes the Debian package to name when the thing is missing as its last argument.
AC_DEFUN([PTD_MISSING], [AC_MSG_ERROR([$1 was not found: install $2])])
AC_DEFUN([PTD_MODULE], [PKG_CHECK_MODULES([$1], [$2], [], [PTD_MISSING([$2], [$3])])])
AC_DEFUN([PTD_LIBRARY], [AC_CHECK_LIB([$2], [$3], [AC_SUBST([$1_LIBS], [-l$2])], [PTD_MISSING([lib$2], [$4])])])
AC_DEFUN([PTD_PROGRAM], [AC_PATH_PROGS([$1], [$2], [], [$PATH:/usr/sbin])
	AS_IF([test -z "$$1"], [PTD_MISSING([$2], [$3])])])

m4_ifndef([PKG_PROG_PKG_CONFIG], [m4_fatal([pkg.m4 was not found: install pkg-config])])
PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"], [PTD_MISSING([pkg-config], [pkg-config])])

AC_ARG_ENABLE([recorder],
	[AS_HELP_STRING([--disable-recorder], [build ptdecode and libptbuf only: no BPF or systemd needed])],
	[], [enable_recorder=yes])
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AC_ARG_ENABLE([sanitizers],
	[AS_HELP_STRING([--enable-sanitizers@<:@=LIST@:>@], [build with -fsanitize=LIST, by default address,undefined])],
	[], [enable_sanitizers=no])
AC_ARG_ENABLE([fuzzers], [AS_HELP_STRING([--enable-fuzzers], [link tests/fuzz with libFuzzer; needs CC=clang])])

PTD_MODULE([ELF], [libelf], [libelf-dev])
PTD_MODULE([DW], [libdw], [libdw-dev])
PTD_MODULE([ZSTD], [libzstd], [libzstd-dev])
PTD_MODULE([ISAL], [libisal], [libisal-dev])
PTD_MODULE([ZLIB], [zlib], [zlib1g-dev])
PTD_MODULE([LZMA], [liblzma], [liblzma-dev])
PTD_MODULE([JSON], [json-c], [libjson-c-dev])
PTD_LIBRARY([IPT], [ipt], [pt_insn_next], [libipt-dev])
PTD_LIBRARY([ZYDIS], [Zydis], [ZydisDecoderDecodeInstruction], [libzydis-dev])
PTD_LIBRARY([IBERTY], [iberty], [cplus_demangle], [libiberty-dev])
AC_CHECK_HEADER([uthash.h], [], [PTD_MISSING([uthash.h], [uthash-dev])])
PTD_PROGRAM([SCDOC], [scdoc], [scdoc])
dnl Only make check needs cmocka, and it should link if that is installed in between.
PKG_CHECK_MODULES([CMOCKA], [cmocka], [], [CMOCKA_LIBS=-lcmocka; AC_MSG_WARN([make check needs libcmocka-dev])])

AS_IF([test "$enable_recorder" = yes], [
	PTD_MODULE([SYSTEMD], [libsystemd], [libsystemd-dev])
	PTD_MODULE([INIH], [inih], [libinih-dev])
	PTD_MODULE([BPF], [libbpf], [libbpf-dev])
	PTD_PROGRAM([CLANG], [clang], [clang])
])
AM_CONDITIONAL([RECORDER], [test "$enable_recorder" = yes])

WARNING_CFLAGS="-Wall -Wextra -Wshadow -Wformat=2 -Wundef -Wvla -Wwrite-strings -Wpointer-arith"
WARNING_CFLAGS="$WARNING_CFLAGS -Wstrict-prototypes -Wmissing-prototypes -Wimplicit-fallthrough"
AS_IF([test "$enable_werror" = yes], [WARNING_CFLAGS="$WARNING_CFLAGS -Werror"])
AS_IF([test "$enable_sanitizers" = yes], [enable_sanitizers=address,undefined])
AS_IF([test "$enable_sanitizers" != no],
	[SANITIZER_CFLAGS="-fsanitize=$enable_sanitizers -fno-sanitize-recover=all -fno-omit-frame-pointer"])
dnl clang takes the end of an empty vector, NULL + 0, for a pointer overflow. tests/fuzz/run tells the two apart.
AS_IF([test "$enable_fuzzers" = yes],
	[SANITIZER_CFLAGS="$SANITIZER_CFLAGS -fsanitize=fuzzer-no-link -fsanitize-recover=pointer-overflow"])
AM_CONDITIONAL([FUZZERS], [test "$enable_fuzzers" = yes])
AC_SUBST([WARNING_CFLAGS])
AC_SUBST([SANITIZER_CFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
