# One non-recursive build. Each folder's local.am adds to the lists that start here.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -include config.h -I$(top_srcdir) -DHASH_NONFATAL_OOM=1 \
	-DBINDIR='"$(bindir)"' -DPKGLIBEXECDIR='"$(pkglibexecdir)"' -DSYSCONFDIR='"$(sysconfdir)"' \
	-DLOCALSTATEDIR='"$(localstatedir)"' -DRUNSTATEDIR='"$(runstatedir)"' \
	$(ELF_CFLAGS) $(DW_CFLAGS) $(ZSTD_CFLAGS) $(JSON_CFLAGS) $(SYSTEMD_CFLAGS) $(INIH_CFLAGS) $(BPF_CFLAGS)
AM_CFLAGS = -std=gnu11 -pthread $(WARNING_CFLAGS) $(SANITIZER_CFLAGS)
AM_LDFLAGS = -Wl,--as-needed

bin_PROGRAMS =
pkglibexec_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
lib_LTLIBRARIES =
include_HEADERS =
man_MANS =
BUILT_SOURCES =
CLEANFILES = $(man_MANS)
EXTRA_DIST = LICENSE README.md .clang-format .clang-tidy $(man_MANS:=.scd)
TESTS = $(check_PROGRAMS)

# Programs and unit tests link these archives; only the functions in libptbuf/ptbuf.h are exported.
noinst_LTLIBRARIES = libptbuf/libinternal.la
libptbuf_libinternal_la_SOURCES = libptbuf/ptbuf.h
libptbuf_libinternal_la_LIBADD = $(ELF_LIBS) $(ZSTD_LIBS)

noinst_LIBRARIES = ptdecode/libdecode.a
ptdecode_libdecode_a_SOURCES =
DECODE_LIBS = ptdecode/libdecode.a libptbuf/libinternal.la \
	$(IPT_LIBS) $(ZYDIS_LIBS) $(DW_LIBS) $(IBERTY_LIBS) $(JSON_LIBS)

man/%: man/%.scd
	$(AM_V_GEN)$(MKDIR_P) man && $(SCDOC) <$< >$@.tmp && mv $@.tmp $@

# Whole folders. After a build in the source tree they also hold its products, which are taken out again.
EXTRA_DIST += bench debian docs examples scripts tests
dist-hook:
	cd $(distdir) && chmod -R u+w . && rm -f $(noinst_PROGRAMS) $(check_PROGRAMS) $(check_LIBRARIES) $(TEST_LOGS) && \
		find . \( -name '*.o' -o -name '*.trs' -o -name .deps -o -name .dirstamp -o -name .libs \) -prune -exec rm -r {} +

.PHONY: list-unit-tests
list-unit-tests:
	@echo $(TESTS)

include base/local.am
include libptbuf/local.am
include libptbuf/trace/local.am
include ptdecode/local.am
include ptdecode/input/local.am
include ptdecode/image/local.am
include ptdecode/flow/local.am
include ptdecode/coverage/local.am
include ptdecode/diff/local.am
include ptdecode/samples/local.am
include bench/local.am

if RECORDER
noinst_LIBRARIES += ptd/libdaemon.a
ptd_libdaemon_a_SOURCES =
DAEMON_LIBS = ptd/libdaemon.a libptbuf/libinternal.la $(SYSTEMD_LIBS) $(BPF_LIBS) $(INIH_LIBS) $(JSON_LIBS)

include ptd/local.am
include ptd/source/hw/local.am
include ptd/source/soft/local.am
include ptd/source/sample/local.am
include ptd/topdown/local.am
include ptd/trigger/local.am
include ptctl/local.am
include ptctl/doctor/local.am
include ptsoft/local.am
include systemd/local.am
endif

include tests/fuzz/local.am
