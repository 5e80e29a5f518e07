-- Tries each command that the steps need, on a key that holds nothing of value.
-- Returns the first that is refused and why; or else 1 if SET takes both NX and GET, and 0 if not.
local key = KEYS[1]

local function first_refusal(commands)
  for _, command in ipairs(commands) do
    local reply = try(unpack(command))
    if type(reply) == 'table' and reply.err and not string.find(reply.err, 'OOM', 1, true) then
      return { command[1], reply.err }
    end
  end
end

-- A full Redis lets a script write once it has deleted something.
local refusal = first_refusal({
  { 'DEL', key }, { 'TIME' }, { 'EXISTS', key }, { 'MGET', key }, { 'GETEX', key },
  { 'GETRANGE', key, 0, 0 }, { 'SETRANGE', key, 0, '' }, { 'PEXPIRE', key, 1 },
  { 'SET', key, '', 'PX', 1 },
})
-- Filters are optional. But a user who can test one and not insert would hide the rows it adds.
if not refusal and not first_refusal({ { 'STRLEN', key }, { 'GETBIT', key, 0 } }) then
  refusal = first_refusal({ { 'PERSIST', key }, { 'SETBIT', key, 0, 0 } })
end
local result = refusal or first_refusal({ { 'SET', key, '', 'NX', 'PX', 1, 'GET' } }) and 0 or 1
try('DEL', key)
return result
