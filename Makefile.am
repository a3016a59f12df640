# One non-recursive build. Each folder's local.am adds to the lists that start here.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -include config.h -I$(top_srcdir) -DHASH_NONFATAL_OOM=1 \
	-DBINDIR='"$(bindir)"' -DPKGLIBEXECDIR='"$(pkglibexecdir)"' -DSYSCONFDIR='"$(sysconfdir)"' \
	-DLOCALSTATEDIR='"$(localstatedir)"' -DRUNSTATEDIR='"$(runstatedir)"' -DINSTALL_PREFIX='"$(prefix)"' \
	$(ELF_CFLAGS) $(DW_CFLAGS) $(ZSTD_CFLAGS) $(JSON_CFLAGS) $(SYSTEMD_CFLAGS) $(INIH_CFLAGS) $(BPF_CFLAGS)
AM_CFLAGS = -std=gnu11 -pthread $(WARNING_CFLAGS) $(SANITIZER_CFLAGS)
AM_LDFLAGS = -Wl,--as-needed

bin_PROGRAMS =
pkglibexec_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
lib_LTLIBRARIES =
noinst_LIBRARIES =
noinst_LTLIBRARIES =
include_HEADERS =
man_MANS =
BUILT_SOURCES =
CLEANFILES = $(man_MANS)
EXTRA_DIST = LICENSE README.md CONTRIBUTING.md .clang-format .clang-tidy .eslintrc.json $(man_MANS:=.scd)
TESTS = $(check_PROGRAMS)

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
include objfile/local.am
include tracefile/local.am
include libptbuf/local.am
include ptdecode/local.am
include bench/local.am

if RECORDER
include protocol/local.am
include ptd/local.am
include ptctl/local.am
include ptsoft/local.am
include systemd/local.am
include ci/local.am
include bundle/local.am
endif

include tests/fuzz/local.am
