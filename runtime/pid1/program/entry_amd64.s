#include "go_asm.h"
#include "textflag.h"

// Go code expects X15 to be zero, as the kernel leaves it, and R14 to point to
// a goroutine. It reads only the stack limit there; a limit of zero always holds.
TEXT ·entry(SB),NOSPLIT|NOFRAME|TOPFRAME,$0-0
	MOVQ SP, AX
	MOVQ $const_planAddress, BX
	SUBQ $64, SP
	LEAQ 32(SP), R14
	MOVQ $0, 16(R14)
	CALL ·run(SB) // with its arguments in AX and BX
	UD2

TEXT ·call(SB),NOSPLIT,$0-56
	MOVQ number+0(FP), AX
	MOVQ a+8(FP), DI
	MOVQ b+16(FP), SI
	MOVQ c+24(FP), DX
	MOVQ d+32(FP), R10
	MOVQ e+40(FP), R8
	SYSCALL
	MOVQ AX, ret+48(FP)
	RET

// The thread shares our stack, so it must not touch it.
TEXT ·useUpPID(SB),NOSPLIT,$0-8
	MOVQ $56, AX // clone
	MOVQ $const_threadFlags, DI
	XORL SI, SI
	XORL DX, DX
	XORL R10, R10
	XORL R8, R8
	SYSCALL
	TESTQ AX, AX
	JZ   thread
	MOVQ AX, ret+0(FP)
	RET

thread:
	MOVQ $60, AX // exit
	XORL DI, DI
	SYSCALL
	UD2
