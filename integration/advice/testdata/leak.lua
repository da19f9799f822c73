-- A program that allocates little may never collect its garbage.
for _ = 1, 4 do
  local handle = io.popen("exec /programs/child")
  handle:read("a")
  handle:close() -- FIX
end
print("done")
io.stdout:flush()
os.execute("exec sleep 3600")
