-- Compare and swap. ARGV: expected head, change, bytes and life, per key; then whether to track.
-- Returns a character per key: 1 applied, 0 rejected, ? another type than string.
local SMALL = 8192

-- At least `length` bytes of the string at a key; false if it is absent, nil for another type.
-- A read would track every key of this script, and the pushes for the script's own writes would
-- then spoil the local copies. So both SETRANGE, which here only gives the size, and GETEX are
-- writes. A demoted primary refuses them, and after GETEX a full Redis lets the rest through.
local function read(key, length)
  local size = try('SETRANGE', key, '0', '')
  if type(size) == 'number' and size > SMALL then return call('GETRANGE', key, '0', length) end
  return tolerate('WRONGTYPE', try('GETEX', key))
end

local keys, args, verdicts = KEYS, ARGV, {}
for i = 1, #keys do
  local key, expected, change = keys[i], args[4 * i - 3], args[4 * i - 2]
  local found = read(key, #expected)
  if found == nil then
    verdicts[i] = '?'
  elseif expected == '' and not found
    or expected ~= '' and found and string.sub(found, 1, #expected) == expected then
    verdicts[i] = '1'
    if change == 'set' then
      set(key, args[4 * i - 1], args[4 * i])
    elseif change == 'patch' then
      call('SETRANGE', key, 0, args[4 * i - 1])
      if args[4 * i] ~= '0' then call('PEXPIRE', key, args[4 * i]) end
    else
      call('DEL', key)
    end
  else
    verdicts[i] = '0'
  end
end
-- Read last, because a connection's own write ends its tracking.
if args[#args] == '1' then call('EXISTS', unpack(keys)) end
return table.concat(verdicts)
