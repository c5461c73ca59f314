import assert from 'node:assert/strict'
import { test } from 'node:test'
import { RateLimitError, Sandbox } from 'e2b'
import { as, control, create, eventually, ids, operator, output, rpc, serve, visit } from './common.mjs'

// This name begins with the first customer's.
const other = as('alice2')

test("another customer's sandbox and snapshot are as if they did not exist", async (t) => {
  const [mine, theirs] = [await create(t), await create(t, other)]
  const { snapshotId } = await mine.createSnapshot({ name: 'secret' })
  await theirs.createSnapshot({ name: 'theirs' })
  assert.deepEqual([await ids(), await ids(other)], [[mine.sandboxId], [theirs.sandboxId]])
  assert.deepEqual((await Sandbox.listSnapshots().nextItems()).map((s) => s.snapshotId), [snapshotId])
  for (const [method, action] of [['GET', ''], ['DELETE', ''], ['GET', '/metrics'], ['PUT', '/network'],
    ...['connect', 'resume', 'timeout', 'pause', 'fork', 'snapshots'].map((action) => ['POST', '/' + action])]) {
    const answer = async (id) => (await control(method, `/sandboxes/${id}${action}`, undefined, other.apiKey)).json()
    assert.deepEqual([await answer(mine.sandboxId), await answer('a'.repeat(20))], Array(2).fill({ code: 404, message: 'there is no such sandbox' }))
  }
  for (const name of [snapshotId, 'secret', `../${snapshotId}`, `local:sandboxes/${snapshotId}`]) {
    await assert.rejects(Sandbox.create(name, other), /404/)
    assert.equal(await Sandbox.deleteSnapshot(name, other), false)
  }
  for (const token of [theirs.envdAccessToken, other.apiKey, '']) {
    assert.equal((await rpc(mine, 'process.Process/List', {}, { 'X-Access-Token': token })).code, 'unauthenticated')
  }
  await mine.files.write('f', 'mine')
  const signed = await theirs.downloadUrl('f')
  assert.equal((await fetch(signed)).status, 404)
  assert.equal((await fetch(signed, { headers: { 'E2b-Sandbox-Id': mine.sandboxId } })).status, 401)
  assert.ok(await mine.isRunning())
})

test("a sandbox reaches neither another's address nor its host", async (t) => {
  const [mine, theirs] = [await create(t), await create(t, { ...other, network: { allowOut: ['0.0.0.0/0'] } })]
  await serve(mine, 8000, 'mine')
  const address = await output(mine, 'hostname -i')
  assert.equal(await output(mine, `busybox wget -qO- ${address}:8000`), 'mine')
  for (const target of [`${address}/8000`, '198.51.100.1/3000']) {
    await assert.rejects(theirs.commands.run(`: <>/dev/tcp/${target}`), { stderr: /refused/ })
  }
  await assert.rejects(theirs.updateNetwork({ allowOut: [address] }), /403/)
})

test('quotas hold against creates at once, forks and snapshots', async () => {
  const small = { ...as('small'), retries: 0 }
  const results = await Promise.allSettled(Array.from({ length: 8 }, () => Sandbox.create(small)))
  const made = results.filter((r) => r.value).map((r) => r.value)
  assert.equal(made.length, 3)
  assert.ok(results.every((r) => r.value || (r.reason instanceof RateLimitError && /quota of 3/.test(r.reason.message))))
  await made[0].kill()
  assert.deepEqual((await made[1].fork({ count: 2 })).map((fork) => fork.constructor), [Sandbox, RateLimitError])
  await made[1].createSnapshot({ name: 'one' })
  await made[1].createSnapshot({ name: 'one' })
  await assert.rejects(made[1].createSnapshot(), /quota of 1/)
  for (const id of await ids(small)) await Sandbox.kill(id, small)
})

test('one customer that sends too much slows no other', async (t) => {
  const answers = await Promise.all(Array.from({ length: 100 }, () => control('GET', '/v2/sandboxes', undefined, as('slow').apiKey)))
  assert.equal(answers.find((a) => a.status === 429)?.headers.get('Retry-After'), '1')
  const narrow = await Sandbox.create({ ...as('narrow'), retries: 0 })
  await serve(narrow, 8000, 'public')
  for (let i = 0; i < 2; i++) await eventually(async () => (await narrow.commands.run('sleep 1000', { background: true })).disconnect())
  await eventually(() => assert.rejects(narrow.commands.run('true'), /2 open requests/))
  assert.ok((await visit(narrow, 8000)).ok)
  assert.equal(await output(await create(t), 'echo fine'), 'fine')
})

test('a customer that is taken out of the file loses all access', async () => {
  const theirs = await Sandbox.create(other)
  await serve(theirs, 8000, 'theirs')
  await operator('drop alice2')
  await assert.rejects(theirs.getInfo(), { name: 'AuthenticationError' })
  assert.deepEqual([await theirs.isRunning(), (await visit(theirs, 8000)).status], [false, 502])
})
