import assert from 'node:assert/strict'
import { test } from 'node:test'
import { ALL_TRAFFIC, Sandbox } from 'e2b'
import { create, output } from './common.mjs'

// The test's outside has these addresses and names.
const [first, second, third, closed] = ['203.0.113.1', '203.0.113.2', '203.0.113.3', '192.168.7.7']

async function reaches(sandbox, ...wanted) {
  const all = [first, second, third, closed, 'private.test']
  const names = ['first.test', 'second.test']
  const found = await output(sandbox, `for host in ${[...all, ...names].join(' ')}; do (: <>/dev/tcp/$host/80) 2>/dev/null && echo $host; done; true`)
  assert.deepEqual(found.split('\n').filter(Boolean), wanted)
}

test('the internet is open unless it is turned off', async (t) => {
  await reaches(await create(t), first, second, third, 'first.test', 'second.test')
  await reaches(await create(t, { allowInternetAccess: false }))
})

test('what is allowed wins over what is denied, and an update replaces both', async (t) => {
  const sandbox = await create(t, { network: { denyOut: ['203.0.113.0/24'], allowOut: [second] } })
  await reaches(sandbox, second, 'second.test')
  await sandbox.updateNetwork({ denyOut: [ALL_TRAFFIC], allowOut: [third, 'first.test', 'private.test'] })
  await reaches(sandbox, third, 'first.test')
  assert.deepEqual((await sandbox.getInfo()).network.allowOut, [third, 'first.test', 'private.test'])
  const [fork] = await sandbox.fork()
  t.after(() => fork.kill())
  await reaches(fork, third, 'first.test')
  await sandbox.updateNetwork({ denyOut: [first] })
  await reaches(sandbox, second, third, 'second.test')
  await sandbox.updateNetwork({ allowInternetAccess: false })
  await reaches(sandbox)
})

test('private networks cannot be opened', async (t) => {
  await assert.rejects(Sandbox.create({ network: { allowOut: [closed] } }), /403.*not public/)
  await assert.rejects(Sandbox.create({ network: { denyOut: ['first.test'] } }), /400/)
  await reaches(await create(t, { allowInternetAccess: false, network: { allowOut: [ALL_TRAFFIC] } }), first, second, third, 'first.test', 'second.test')
})
