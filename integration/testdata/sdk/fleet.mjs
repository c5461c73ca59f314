import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Sandbox } from 'e2b'
import { create, ids, operator, output } from './common.mjs'

test('sandboxes, forks and snapshots work on every host', async (t) => {
  await operator('cordon a')
  const onB = await create(t)
  await operator('cordon b instead')
  const onA = await create(t)
  await operator('uncordon b')
  await operator('restart the gateway')
  assert.deepEqual(await ids(), [onA.sandboxId, onB.sandboxId])
  for (const sandbox of [onA, onB]) {
    await sandbox.files.write('id', sandbox.sandboxId)
    const { snapshotId } = await sandbox.createSnapshot()
    for (const copy of [await Sandbox.create(snapshotId), ...(await sandbox.fork())]) {
      assert.equal(await output(copy, 'cat id'), sandbox.sandboxId)
      assert.ok(await copy.kill())
    }
  }
  assert.equal((await Sandbox.listSnapshots().nextItems()).length, 2)
})
