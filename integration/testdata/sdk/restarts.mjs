import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Sandbox } from 'e2b'
import { create, eventually, ids, operator, output, rpc, serve, visit } from './common.mjs'

test('sandboxes outlast the gateway, and time out without it', async (t) => {
  const sandbox = await create(t, { envs: { A: 'a' }, metadata: { k: 'v' } })
  await serve(sandbox, 8000, 'page')
  const [info, signed] = [await sandbox.getInfo(), await sandbox.downloadUrl('www/index.html')]
  const cat = await sandbox.commands.run('cat', { background: true, stdin: true })
  const noisy = await sandbox.commands.run('read; head -c 40M /dev/zero; touch finished', { background: true, stdin: true })
  const watcher = await rpc(sandbox, 'filesystem.Filesystem/CreateWatcher', { path: 'www' })
  await sandbox.files.watchDir('www', () => {})
  await (await Sandbox.create()).setTimeout(2000)

  await operator('kill the gateway')
  await operator('await one sandbox')
  await operator('start the gateway')

  assert.deepEqual([await ids(), await sandbox.getInfo(), await output(sandbox, 'echo $A; mkdir www/new')], [[sandbox.sandboxId], info, 'a'])
  assert.deepEqual([await (await visit(sandbox, 8000)).text(), await (await fetch(signed)).text()], ['page', 'page'])
  assert.deepEqual((await sandbox.commands.list()).map((p) => p.pid), [cat.pid, noisy.pid])
  const joined = await sandbox.commands.connect(cat.pid)
  await joined.sendStdin('again')
  await joined.closeStdin()
  assert.equal((await joined.wait()).stdout, 'again')
  await noisy.sendStdin('\n')
  await eventually(() => sandbox.files.exists('finished'))
  await eventually(async () => (await rpc(sandbox, 'filesystem.Filesystem/GetWatcherEvents', watcher)).events[0].name === 'new')
  // Init and the polled watcher are left. The streamed watch has lost its client.
  await eventually(async () => (await output(sandbox, 'pgrep -cx warden-init')) === '2')
})

test('a command streams on across a crash of the server', async (t) => {
  const sandbox = await create(t)
  const command = await sandbox.commands.run('echo before; read; echo after', { background: true, stdin: true })
  await operator('kill and start the server')
  await command.sendStdin('\n')
  assert.equal((await command.wait()).stdout, 'before\nafter\n')
})
