// A parent with no signal code linked in. It echoes its input.
#include <unistd.h>

int main(void) {
	for (int i = 0; i < 3; i++)
		if (fork() == 0) _exit(7);
	char line[64] = "ready\n";
	for (long n = 6; n > 0 && write(1, line, n) == n;)
		n = read(0, line, sizeof line);
	return 1;
}
