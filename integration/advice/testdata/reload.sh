cd /tmp
cp /programs/reload.ts .
echo 'export default 0' >round.ts
exec "$TOOLS/languages/conda/bin/bun" --watch reload.ts # LEAK
exec "$TOOLS/languages/conda/bin/bun" --hot reload.ts # FIX
