package pid1

import _ "embed"

//go:embed init_amd64.elf
var executable string
