for {set i 0} {$i < 4} {incr i} {
    open "|/programs/child" r
}
puts done
flush stdout
after 3600000
