// C programs that would notice being stopped at the wrong moment.
// Usage: correct accept | getrandom
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <time.h>

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static const char *leases(void) {
	enum { lease = 12 };
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	struct sockaddr any_name = {.sa_family = AF_UNIX};
	if (bind(fd, &any_name, sizeof any_name.sa_family) || listen(fd, 1) ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){lease}, sizeof(struct timeval)))
		return strerror(errno);
	for (int i = 0; i < 2; i++) {
		double start = now();
		if (accept(fd, NULL, NULL) >= 0 || errno != EAGAIN)
			return strerror(errno);
		// A timeout that a stop has restarted is late by 7 s or more.
		if (now() - start > lease + 3)
			return "late";
	}
	return "on time";
}

// Half of its time goes in a call that a stop cuts short.
static const char *whole_reads(void) {
	static char buffer[1 << 20];
	for (double end = now() + 25, start; (start = now()) < end;) {
		if (getrandom(buffer, sizeof buffer, 0) != sizeof buffer)
			return "short";
		for (double until = now() + (now() - start); now() < until;)
			;
	}
	return "never short";
}

int main(int argc, char **argv) {
	setvbuf(stdout, NULL, _IOLBF, 0);
	puts("ready");
	printf("result: %s\n", strcmp(argv[1], "accept") ? whole_reads() : leases());
	return getchar() == EOF;
}
