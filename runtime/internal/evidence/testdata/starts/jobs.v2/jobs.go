package jobs

import "os/exec"

type Job struct{ *exec.Cmd }

// Launch is inlined, directly and through Relaunch.
func (j *Job) Launch() {
	j.Start() // 1 exec.Cmd.Start example.com/app/jobs%2ev2.(*Job).Launch
}

func (j *Job) Relaunch() { j.Launch() }
