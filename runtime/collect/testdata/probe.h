// probe() loads every register from `before`, makes the system call that they
// describe or else spins until `woken` is set, and stores them all in `after`.
#include <stdint.h>

struct state {
	uint64_t gpr[32];
	uint64_t vec[64];
	uint64_t flags, fpcontrol;
};
struct state before __attribute__((aligned(32))), after __attribute__((aligned(32)));
volatile int woken;
int spin, wide;
void probe(void);

#if defined(__x86_64__)
enum { GPRS = 15, NUMBER = 0, RESULT = 0, FLAGS = 0x881, FPCONTROL = 0x5f80 };
static const int ARG[6] = {1, 2, 3, 4, 5, 6};
#define SCRATCH(i) (spin ? 0 : i == 7 || i == 8) // syscall overwrites rcx and r11
#define WIDE __builtin_cpu_supports("avx")
#define EACH_GPR(op) ".set i, 0\n.irp r,rax,rdi,rsi,rdx,r10,r8,r9,rcx,r11,rbx,rbp,r12,r13,r14,r15\n" op "\n.set i, i+8\n.endr\n"
#define EACH_VEC(op) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" op "\n.endr\n"
#define LOAD "push before+768(%rip)\npopf\n" EACH_GPR("mov before+i(%rip), %\\r")
__asm__(".text\nprobe:\n"
	".irp r,rbx,rbp,r12,r13,r14,r15\npush %\\r\n.endr\n"
	"ldmxcsr before+776(%rip)\n"
	EACH_VEC("movdqa before+256+32*\\n(%rip), %xmm\\n")
	"cmpl $0, wide(%rip)\nje 1f\n"
	EACH_VEC("vmovdqa before+256+32*\\n(%rip), %ymm\\n")
	"1: cmpl $0, spin(%rip)\njne 2f\n"
	LOAD "syscall\njmp 4f\n"
	"2:" LOAD
	"3: mov woken(%rip), %ecx\njrcxz 3b\nmov before+56(%rip), %rcx\n" // leaves the flags alone
	"4:" EACH_GPR("mov %\\r, after+i(%rip)")
	"pushf\npop %rax\nand $0x8c1, %eax\nmov %rax, after+768(%rip)\n"
	"stmxcsr after+776(%rip)\n"
	EACH_VEC("movdqa %xmm\\n, after+256+32*\\n(%rip)")
	"cmpl $0, wide(%rip)\nje 5f\n"
	EACH_VEC("vmovdqa %ymm\\n, after+256+32*\\n(%rip)")
	"5:\n.irp r,r15,r14,r13,r12,rbp,rbx\npop %\\r\n.endr\nret\n");
#define VEC_CHECKED(i) (wide || i % 4 < 2)

#elif defined(__aarch64__)
enum { GPRS = 30, NUMBER = 8, RESULT = 0, FLAGS = 0x50000000, FPCONTROL = 0x400000 };
static const int ARG[6] = {0, 1, 2, 3, 4, 5};
#define SCRATCH(i) (spin ? 0 : i == 8) // the kernel may leave restart_syscall in x8
#define WIDE 0
#define UP_TO_29 "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29"
#define EACH_GPR(op) ".irp n," UP_TO_29 "\n" op " x\\n, [x30, 8*\\n]\n.endr\n"
#define EACH_VEC(op) ".irp n," UP_TO_29 ",30,31\n" op " q\\n, [x30, 256+16*\\n]\n.endr\n"
#define ADDRESS(name) "adrp x30, " name "\nadd x30, x30, :lo12:" name "\n"
#define KEPT(op) ".irp n,19,20,21,22,23,24,25,26,27,28,29,30\n" op " x\\n, [sp, 8*(\\n-19)]\n.endr\n" \
	".irp n,8,9,10,11,12,13,14,15\n" op " d\\n, [sp, 96+8*(\\n-8)]\n.endr\n"
__asm__(".text\n.balign 4\nprobe:\nsub sp, sp, 160\n" KEPT("str")
	ADDRESS("before")
	"ldr x0, [x30, 768]\nmsr nzcv, x0\nldr x0, [x30, 776]\nmsr fpcr, x0\n"
	EACH_VEC("ldr") EACH_GPR("ldr")
	ADDRESS("spin") "ldr w30, [x30]\ncbnz w30, 1f\nsvc 0\nb 2f\n"
	"1:" ADDRESS("woken") "ldr w30, [x30]\ncbz w30, 1b\n"
	"2:" ADDRESS("after") EACH_GPR("str") EACH_VEC("str")
	"mrs x0, nzcv\nstr x0, [x30, 768]\nmrs x0, fpcr\nstr x0, [x30, 776]\n"
	KEPT("ldr") "add sp, sp, 160\nret\n");
#define VEC_CHECKED(i) 1
#endif
