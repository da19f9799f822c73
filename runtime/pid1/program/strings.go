package program

import "unsafe"

// path builds a C string. What does not fit is cut off: the kernel refuses a
// name of that length anyway.
type path struct {
	bytes  []byte
	length int
}

// Sizes for a path, which lives on the stack. Each page of stack that PID 1
// touches stays resident, so only the workload's process uses long ones.
const (
	shortPath = 32
	longPath  = 4096 + 1
)

func (p *path) reset() {
	p.length = 0
	p.bytes[0] = 0
}

func (p *path) text() string { return unsafe.String(&p.bytes[0], p.length) }

func (p *path) addByte(b byte) {
	if p.length < len(p.bytes)-1 {
		p.bytes[p.length] = b
		p.length++
		p.bytes[p.length] = 0
	}
}

func (p *path) add(s string) {
	for i := range len(s) {
		p.addByte(s[i])
	}
}

func (p *path) addNumber(n int) {
	if n >= 10 {
		p.addNumber(n / 10)
	}
	p.addByte('0' + byte(n%10))
}

// vector is an array of C strings that ends in nil, such as argv.
type vector struct{ first **byte }

func (v vector) from(i int) vector {
	return vector{(**byte)(unsafe.Add(unsafe.Pointer(v.first), uintptr(i)*unsafe.Sizeof(v.first)))}
}

func (v vector) at(i int) string {
	start := *v.from(i).first
	n := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(start), n)) != 0 {
		n++
	}
	return unsafe.String(start, n)
}

// valueOf returns what follows prefix in the last entry that has it. Of
// duplicate environment names runc keeps the last.
func (v vector) valueOf(prefix string) (value string) {
	for ; *v.first != nil; v = v.from(1) {
		if entry := v.at(0); hasPrefix(entry, prefix) {
			value = entry[len(prefix):]
		}
	}
	return value
}

// erase overwrites every string with zeros.
func (v vector) erase() {
	for ; *v.first != nil; v = v.from(1) {
		for b := *v.first; *b != 0; b = (*byte)(unsafe.Add(unsafe.Pointer(b), 1)) {
			*b = 0
		}
	}
}

// indexByte returns the position of the first b in s, or len(s).
func indexByte(s string, b byte) int {
	i := 0
	for i < len(s) && s[i] != b {
		i++
	}
	return i
}

func hasPrefix(s, prefix string) bool {
	i := 0
	for i < len(s) && i < len(prefix) && s[i] == prefix[i] {
		i++
	}
	return i == len(prefix)
}
