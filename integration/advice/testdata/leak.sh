mkfifo /tmp/requests
exec 3<>/tmp/requests
for _ in 1 2 3 4; do
	(sleep 1; /programs/child) &
done
wait # FIX
echo done
if [ "$1" = read ]; then
	read -r request <&3
else
	request=$(sleep 3600)
fi
echo "$request"
