#include "textflag.h"

// func runCPUID(leaf, subleaf uint32) (eax, ebx, edx uint32)
TEXT ·runCPUID(SB), NOSPLIT, $0-20
	MOVL leaf+0(FP), AX
	MOVL subleaf+4(FP), CX
	CPUID
	MOVL AX, eax+8(FP)
	MOVL BX, ebx+12(FP)
	MOVL DX, edx+16(FP)
	RET
