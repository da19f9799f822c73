package model

// Evidence is a stable code that says why a parent will never wait for a zombie.
type Evidence string

// The kinds of evidence. docs/reference/collector.md says how each is found.
const (
	Adopted       Evidence = "adopted"
	OtherSession  Evidence = "other-session"
	Daemonised    Evidence = "daemonised"
	NeverWaits    Evidence = "never-waits"
	UnknownToJVM  Evidence = "unknown-to-jvm"
	UnknownToNode Evidence = "unknown-to-node"
	NoPidfd       Evidence = "no-pidfd"
)

// NoEvidence stands for the empty Evidence where zombies are counted by theirs.
const NoEvidence Evidence = "none"

var meanings = map[Evidence]string{
	Adopted:       "the kernel's record shows that another process started them",
	OtherSession:  "they come from another session, so the parent did not start them",
	Daemonised:    "they are daemons that another program forked",
	NeverWaits:    "the parent is a program that never waits for anything",
	UnknownToJVM:  "the JVM would have collected them at once if it knew of them",
	UnknownToNode: "Node would have collected them by now if it knew of them",
	NoPidfd:       "the Go program has dropped its handles (pidfds) to them",
}

// Meaning says what the evidence shows about some zombies, as a clause. It is
// empty for a code that this release does not know.
func (e Evidence) Meaning() string { return meanings[e] }

// Orphan reports whether the evidence shows that the parent adopted the zombie.
func (e Evidence) Orphan() bool { return e == Adopted || e == OtherSession || e == Daemonised }
