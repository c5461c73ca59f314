import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Sandbox } from 'e2b'
import { create, output } from './common.mjs'

for (const [template, sudo] of [['busybox', '/usr/local/bin/sudo'], ['debian', '/usr/bin/sudo']]) {
  test(`${template} has the user, sudo and files`, async (t) => {
    const sandbox = await create(t, { template, envs: { A: 'a' } })
    const result = await sandbox.commands.run('echo $(id -un) $HOME $(sudo id -u) $(command -v sudo)')
    assert.deepEqual([result.stdout, result.stderr], [`user /home/user 0 ${sudo}\n`, ''])
    assert.equal(await output(sandbox, `sudo -u vcap id -un; sudo -E sh -c 'echo $A'; sudo B=b sh -c 'echo "[$A$B]"'; sudo -i pwd`), 'vcap\na\n[b]\n/root')
    await assert.rejects(sandbox.commands.run('sudo -n id', { user: 'vcap' }), { name: 'CommandExitError' })
    await sandbox.files.write('~/a/b', 'c')
    assert.deepEqual((await sandbox.files.list('~/a')).map((e) => [e.name, e.owner]), [['b', 'user']])
    assert.equal(await output(sandbox, 'cat ~/a/b'), 'c')
  })
}

test("a broken template is the operator's to hear of", async () => {
  await assert.rejects(Sandbox.create('broken'), { message: "500: failed to make a sandbox: the gateway's log tells its operator why" })
})

test('an operator can withhold the internet', async () => {
  await assert.rejects(Sandbox.create({ allowInternetAccess: true }), /403.*operator/)
  await assert.rejects(Sandbox.create({ network: { allowOut: ['first.test'] } }), /403.*operator/)
})
