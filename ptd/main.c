/* SPDX-License-Identifier: MIT */
#include <getopt.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include "base/error.h"
#include "base/text.h"
#include "ptd/control/server.h"
#include "ptd/log.h"
#include "ptd/session/recording.h"
#include "ptd/session/session.h"
#include "ptd/spool/followup.h"
#include "ptd/spool/spool.h"
#include "ptd/trigger/crash.h"

enum {
	EXIT_USAGE = 2,
	CLOSING_SECONDS = 20, /* for traces to be written after SIGTERM */
};

static const char usage[] = "Usage: ptd [--config FILE] [--socket PATH] [--spool DIR]\n"
			    "Records programs for ptctl, and saves a trace when one crashes. Runs in the foreground.\n"
			    "\n"
			    "  --config FILE  read FILE and FILE.d/*.conf (default " DEFAULT_CONFIG ")\n"
			    "  --socket PATH  listen here (default " DEFAULT_SOCKET ")\n"
			    "  --spool DIR    save traces here (default " DEFAULT_SPOOL ")\n"
			    "  --check        only check the config\n"
			    "  --private      serve the one client on standard input, as for ptctl record\n"
			    "  -h, --help     show this help\n"
			    "  --version      show the version\n";

static struct {
	const char *config, *socket, *spool;
	bool only_checks, is_private;
} arguments;

static void parse_arguments(int argc, char **argv)
{
	static const struct option options[] = {
		{ "config", required_argument, NULL, 'c' }, { "socket", required_argument, NULL, 's' },
		{ "spool", required_argument, NULL, 'd' },  { "check", no_argument, NULL, 'k' },
		{ "private", no_argument, NULL, 'p' },      { "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },      { 0 },
	};

	for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
		switch (option) {
		case 'c':
			arguments.config = optarg;
			break;
		case 's':
			arguments.socket = optarg;
			break;
		case 'd':
			arguments.spool = optarg;
			break;
		case 'k':
			arguments.only_checks = true;
			break;
		case 'p':
			arguments.is_private = true;
			break;
		case 'h':
			fputs(usage, stdout);
			exit(EXIT_SUCCESS);
		case 'V':
			puts("ptd " PACKAGE_VERSION);
			exit(EXIT_SUCCESS);
		default:
			tell_user("%s %s: see ptd --help", argv[optind - 1],
				  option == ':' ? "needs a value" : "is not an option");
			exit(EXIT_USAGE);
		}
	}
	if (optind < argc) {
		tell_user("unexpected '%s': to record a command, use ptctl record", argv[optind]);
		exit(EXIT_USAGE);
	}
}

static int find_helper_user(const char *name, struct helper_user *ret, struct ptbuf_error *error)
{
	if (geteuid() != 0)
		return 0;
	const struct passwd *user = getpwnam(name);
	if (!user)
		return FAIL(error, -ENOENT, "helper-user: there is no user '%s'", name);
	*ret = (struct helper_user){ .changes = true, .uid = user->pw_uid, .gid = user->pw_gid };
	return 0;
}

/* No error, since the group may be made later; and a ptd run by hand has no use for the default one. */
static void warn_of_missing_group(const char *name)
{
	if (strcmp(name, DEFAULT_GROUP) != 0 && !getgrnam(name))
		log_line(LOG_WARNING, "group: there is no group '%s', so it admits nobody", name);
}

static int on_reload(UNUSED sd_event_source *source, UNUSED const struct signalfd_siginfo *signal, void *context)
{
	struct daemon *daemon = context;
	struct ptbuf_error error;
	AUTO(config_clear) struct config config = { 0 };

	if (daemon->is_closing)
		return 0;
	if (config_load(arguments.config, &config, &error) < 0 || daemon_check_sessions(&config, true, &error) < 0) {
		log_line(LOG_ERR, "keeping the old config: %s", error.message);
		return 0;
	}
	sd_notify(0, "RELOADING=1");
	if (strcmp(config.socket, daemon->config.socket) != 0 || strcmp(config.spool, daemon->config.spool) != 0 ||
	    strcmp(config.helper_user, daemon->config.helper_user) != 0)
		log_line(LOG_WARNING, "socket, spool and helper-user change only when ptd is restarted");
	config_clear(&daemon->config);
	daemon->config = TAKE_AND_SET(config, (struct config){ 0 });
	warn_of_missing_group(daemon->config.group);
	daemon_apply_sessions(daemon);
	spool_trim(daemon->spool);
	log_line(LOG_INFO, "reloaded the config");
	sd_notify(0, "READY=1");
	return 0;
}

static int on_terminate(UNUSED sd_event_source *source, UNUSED const struct signalfd_siginfo *signal, void *context)
{
	struct daemon *daemon = context;
	if (!daemon->is_private)
		sd_notify(0, "STOPPING=1");
	sd_event_add_time_relative(daemon->loop, NULL, CLOCK_MONOTONIC, CLOSING_SECONDS * NS_PER_S / NS_PER_US, 0, NULL,
				   NULL);
	daemon_close(daemon);
	return 0;
}

static int open_loop(struct daemon *daemon, struct ptbuf_error *error)
{
	sigset_t blocked;
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGTERM);
	sigaddset(&blocked, SIGINT);
	sigaddset(&blocked, SIGHUP);
	sigaddset(&blocked, SIGCHLD);
	sigprocmask(SIG_SETMASK, &blocked, NULL);
	signal(SIGCHLD, SIG_DFL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);

	/* Every mapped file is held open, and attaching takes descriptors for each thread on each CPU. */
	struct rlimit files;
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });

	int r = sd_event_new(&daemon->loop);
	if (r >= 0)
		r = sd_event_add_signal(daemon->loop, NULL, SIGTERM, on_terminate, daemon);
	if (r >= 0)
		r = sd_event_add_signal(daemon->loop, NULL, SIGINT, on_terminate, daemon);
	if (r >= 0 && !daemon->is_private)
		r = sd_event_add_signal(daemon->loop, NULL, SIGHUP, on_reload, daemon);
	if (r >= 0 && !daemon->is_private)
		r = sd_event_set_watchdog(daemon->loop, true);
	return r < 0 ? FAIL(error, r, "cannot set up the event loop: %s", strerror(-r)) : 0;
}

static int open_private(struct daemon *daemon, struct ptbuf_error *error)
{
	log_silence();
	int r = config_defaults(&daemon->config, error);
	return r < 0 ? r : server_adopt(daemon, STDIN_FILENO, error);
}

static int open_shared(struct daemon *daemon, struct ptbuf_error *error)
{
	struct config *config = &daemon->config;

	int r = config_load(arguments.config, config, error);
	if (r < 0)
		return r;
	warn_of_missing_group(config->group);
	r = find_helper_user(config->helper_user, &daemon->files.helper, error);
	/* At boot a user may not be known yet, and that costs only their own session. */
	if (r >= 0)
		r = daemon_check_sessions(config, arguments.only_checks, error);
	if (r < 0 || arguments.only_checks)
		return r;

	r = spool_open(daemon->loop, arguments.spool ?: config->spool, config, &daemon->spool, error);
	if (r >= 0)
		r = followups_new(daemon->loop, config, &daemon->files.helper, &daemon->followups, error);
	if (r >= 0)
		r = server_listen(daemon, arguments.socket ?: config->socket, error);
	if (r < 0)
		return r;
	daemon->files.cache_folder = spool_folder_fd(daemon->spool);
	daemon_apply_sessions(daemon);
	log_line(LOG_INFO, "ready; saving traces to %s", spool_path(daemon->spool));
	sd_notify(0, "READY=1");
	return 0;
}

static void daemon_clear(struct daemon *daemon)
{
	while (!TAILQ_EMPTY(&daemon->sessions))
		session_free(TAILQ_FIRST(&daemon->sessions));
	while (!LIST_EMPTY(&daemon->recordings))
		recording_free(LIST_FIRST(&daemon->recordings));
	server_close(daemon);
	if (daemon->crash_monitor)
		crash_monitor_free(daemon->crash_monitor);
	if (daemon->followups)
		followups_free(daemon->followups);
	if (daemon->spool)
		spool_close(daemon->spool);
	config_clear(&daemon->config);
	sd_event_unref(daemon->loop);
}

int main(int argc, char **argv)
{
	parse_arguments(argc, argv);

	struct ptbuf_error error;
	AUTO(daemon_clear) struct daemon daemon = { .is_private = arguments.is_private, .files.cache_folder = -1 };
	TAILQ_INIT(&daemon.sessions);

	int r = open_loop(&daemon, &error);
	if (r >= 0)
		r = daemon.is_private ? open_private(&daemon, &error) : open_shared(&daemon, &error);
	if (r >= 0 && !arguments.only_checks && (r = sd_event_loop(daemon.loop)) < 0)
		error_describe(&error, -r, "the event loop failed");
	if (r < 0)
		tell_user("%s", error.message);
	return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
