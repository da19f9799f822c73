package pid1

import _ "embed"

//go:embed init_arm64.elf
var executable string
