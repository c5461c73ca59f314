import assert from 'node:assert/strict'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { test } from 'node:test'
import { WebSocket } from 'undici'
import { create, dispatcher, eventually, url, visit } from './common.mjs'

async function start(sandbox, port, { certificate = '', headers } = {}) {
  await sandbox.files.write('server.py', readFileSync('server.py', 'utf8'))
  await sandbox.commands.run(`/usr/bin/python3 server.py ${port} ${certificate}`, { background: true, timeoutMs: 0 })
  await eventually(async () => (await visit(sandbox, port, '/', { headers })).ok)
}

test('a host name reaches a port on loopback, by HTTP and by WebSocket', async (t) => {
  const sandbox = await create(t)
  await start(sandbox, 8000)
  const seen = await (await visit(sandbox, 8000, '/v2/sandboxes//a%2Fb?x=1;y', { headers: { 'X-Forwarded-For': '192.0.2.1' } })).json()
  assert.deepEqual([seen.path, seen.host, seen['x-forwarded-for']], ['/v2/sandboxes//a%2Fb?x=1;y', sandbox.getHost(8000), '198.51.100.254'])
  assert.ok((await fetch(url, { headers: { 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': '8000' } })).ok)

  const socket = new WebSocket(`ws://${sandbox.getHost(8000)}/`, { dispatcher })
  await once(socket, 'open')
  socket.send('hello')
  assert.equal((await once(socket, 'message'))[0].data, 'HELLO')

  const closed = await visit(sandbox, 8001)
  assert.deepEqual([closed.status, (await closed.json()).message], [502, 'nothing answers on port 8001 of the sandbox'])
  assert.equal((await visit(sandbox, 49983, '/files?path=server.py')).status, 401)
  await sandbox.pause()
  assert.equal((await visit(sandbox, 8000)).status, 502)
})

test('ports can be private, masked and served over TLS', async (t) => {
  const sandbox = await create(t, { network: { allowPublicTraffic: false, maskRequestHost: 'localhost:${PORT}', httpsPorts: [8443] } })
  const headers = { 'e2b-traffic-access-token': sandbox.trafficAccessToken }
  await sandbox.commands.run('openssl req -x509 -newkey ed25519 -nodes -subj /CN=x -keyout key.pem -out cert.pem')
  await start(sandbox, 8443, { certificate: 'cert.pem key.pem', headers })
  const seen = await (await visit(sandbox, 8443, '/', { headers })).json()
  assert.deepEqual([seen.host, seen['e2b-traffic-access-token']], ['localhost:8443', undefined])
  assert.equal((await visit(sandbox, 8443)).status, 403)
})
