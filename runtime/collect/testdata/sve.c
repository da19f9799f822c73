// A parent that computes with a live SVE predicate, if the processor has SVE,
// and exits if it ever finds it cleared.
#include <sys/auxv.h>
#include <unistd.h>

int main(void) {
	if (fork() == 0) _exit(7);
	if (write(1, "ready\n", 6) != 6) return 1;
	while (!(getauxval(AT_HWCAP) & HWCAP_SVE)) {}
	__asm__ volatile(".arch_extension sve\nptrue p0.b\n1: ptest p0, p0.b\nb.ne 1b" ::: "cc");
	return 1;
}
