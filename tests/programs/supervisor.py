"""supervisor.py PTD...: plays systemd's part, with a socket at PTD_SOCKET, and prints what ptd tells it."""
import json
import os
import socket
import subprocess
import sys

FIRST_PASSED_FD = 3

listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
os.dup2(listener.fileno(), FIRST_PASSED_FD)
listener.bind(os.environ["PTD_SOCKET"])
listener.listen()
news = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
news.bind("notify.sock")
news.settimeout(30)

# The request is there before ptd is.
client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
client.settimeout(30)
client.connect(os.environ["PTD_SOCKET"])
client.send(b'{"version":1,"request":"status"}')

environment = dict(os.environ, LISTEN_FDS="1", WATCHDOG_USEC="400000", NOTIFY_SOCKET="/proc/self/cwd/notify.sock")
with subprocess.Popen(["sh", "-c", 'LISTEN_PID=$$ exec "$@"', "sh", *sys.argv[1:]],
                      env=environment, pass_fds=[FIRST_PASSED_FD]) as daemon:
    try:
        while news.recv(100) != b"READY=1":
            pass
        print("READY=1 with", json.loads(client.recv(65536))["item"]["name"])
        print(news.recv(100).decode())
    finally:
        daemon.terminate()
    while (line := news.recv(100).decode()) == "WATCHDOG=1":
        pass
    print(line)
sys.exit(daemon.returncode)
