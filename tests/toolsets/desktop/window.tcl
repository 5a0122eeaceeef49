# A real window, red with a text box, that appends what happens to it to the file named by argv.
set log [open [lindex $argv 0] w]
fconfigure $log -encoding utf-8 -buffering line
wm geometry . 800x600+1000+400
. configure -background red
place [text .box] -x 0 -y 0 -width 400 -height 300
bind . <ButtonPress> {puts $log "press %b %X %Y"}
bind . <ButtonRelease-1> {puts $log "release %X %Y"}
bind . <Control-s> {puts $log "saved [binary encode hex [encoding convertto utf-8 [.box get 1.0 end-1c]]]"}
bind . <Control-Shift-F5> {puts $log chord}
