import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Sandbox } from 'e2b'
import { create, eventually, output } from './common.mjs'

const listed = async (options) => (await Sandbox.listSnapshots(options).nextItems()).map((s) => s.snapshotId)

test('a snapshot has the files, their owners and the environment', async (t) => {
  const source = await create(t, { envs: { A: 'a', B: 'b' } })
  await source.files.write('f', 'then', { metadata: { k: 'v' } })
  const { snapshotId } = await source.createSnapshot()
  await source.files.write('f', 'now')
  assert.deepEqual(await source.createSnapshot({ name: 'mine' }), { snapshotId: 'alice/mine:default', names: ['alice/mine:default'] })

  const made = await Sandbox.create(snapshotId, { envs: { B: 'own' } })
  assert.equal(await output(made, 'echo $(cat f) $(stat -c %U f) $A $B $(sudo id -u)'), 'then user a own 0')
  assert.deepEqual((await made.files.getInfo('f')).metadata, { k: 'v' })
  assert.deepEqual([(await listed({ sandboxId: source.sandboxId })).length, await listed({ sandboxId: made.sandboxId }), await listed({ name: 'mine' })],
    [2, [], ['alice/mine:default']])
  await assert.rejects(Sandbox.deleteSnapshot(snapshotId), /409.*in use/)

  await made.commands.run('sudo rm /etc/sudoers.d/user')
  await made.createSnapshot({ name: 'mine' })
  await made.kill()
  await eventually(() => Sandbox.deleteSnapshot(snapshotId))
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), false)
  assert.equal(await output(await create(t, { template: 'mine' }), 'cat f; ls /etc/sudoers.d'), 'then')

  for (const name of ['../x', 'bob/x', 'x@uid0', 'Big']) await assert.rejects(source.createSnapshot({ name }), /400/)
  await assert.rejects(source.createSnapshot({ name: 'base' }), /409/)
  await assert.rejects(Sandbox.deleteSnapshot('base'), /403/)
})

test('forks are independent, and have their own tokens and timeouts', async (t) => {
  const source = await create(t, { metadata: { k: 'v' }, timeoutMs: 3_600_000 })
  await source.files.write('f', 'source')
  await source.commands.run('sleep 1000', { background: true })
  const forks = await source.fork({ count: 2, timeoutMs: 120_000 })
  for (const fork of forks) {
    assert.ok(fork instanceof Sandbox, fork)
    t.after(() => fork.kill())
    const info = await fork.getInfo()
    assert.deepEqual([info.metadata, info.state, await fork.commands.list(), await output(fork, 'sudo cat f')], [{ k: 'v' }, 'running', [], 'source'])
    assert.ok(info.endAt - Date.now() <= 120_000 && fork.envdAccessToken !== source.envdAccessToken)
    await fork.files.write('f', 'fork')
  }
  assert.deepEqual([await source.files.read('f'), (await source.commands.list()).length], ['source', 1])
  await source.pause()
  const [ofPaused] = await source.fork()
  t.after(() => ofPaused.kill())
  assert.deepEqual([await ofPaused.files.read('f'), (await source.getInfo()).state], ['source', 'paused'])
})
