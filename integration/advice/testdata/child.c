// The child of every program. It outlives the call that starts it, so that no
// runtime reaps it in passing, and leaves a file to show that it has run.
#include <fcntl.h>
#include <unistd.h>

int main(void) {
	usleep(300000);
	return creat("/programs/ran", 0644) < 0;
}
