# shellcheck shell=bash disable=SC2154
# Runs the commands that the host sends. payload.go puts $marker, $dir and $env before it.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin HOME=/root
ulimit -n 65536
mkdir -p "$dir" && cd "$dir" || exit

# The port can be opened only once, so a command gets a pipe.
run() {
	{
		env "${env[@]}" "$@" </dev/null
		echo "$marker$?"
	} 2>&1 | cat
}

exec <>"$(echo /dev/vport*)" >&0
echo "$marker-1"
# A command may have several lines, so a NUL ends it.
while read -r -d '' command; do eval "$command"; done
