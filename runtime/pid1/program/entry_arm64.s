#include "go_asm.h"
#include "textflag.h"

// Go code expects g to point to a goroutine. It reads only the stack limit
// there; a limit of zero always holds.
TEXT ·entry(SB),NOSPLIT|NOFRAME|TOPFRAME,$0-0
	MOVD RSP, R0
	MOVD $const_planAddress, R1
	SUB  $64, RSP
	ADD  $32, RSP, g
	MOVD ZR, 16(g)
	BL   ·run(SB) // with its arguments in R0 and R1
	UNDEF

TEXT ·call(SB),NOSPLIT,$0-56
	MOVD number+0(FP), R8
	MOVD a+8(FP), R0
	MOVD b+16(FP), R1
	MOVD c+24(FP), R2
	MOVD d+32(FP), R3
	MOVD e+40(FP), R4
	SVC
	MOVD R0, ret+48(FP)
	RET

// The thread shares our stack, so it must not touch it.
TEXT ·useUpPID(SB),NOSPLIT,$0-8
	MOVD $220, R8 // clone
	MOVD $const_threadFlags, R0
	MOVD ZR, R1
	MOVD ZR, R2
	MOVD ZR, R3
	MOVD ZR, R4
	SVC
	CBZ  R0, thread
	MOVD R0, ret+0(FP)
	RET

thread:
	MOVD $93, R8 // exit
	SVC
	UNDEF
