-- Compare and swap. ARGV: expected head, change, bytes and life, per key; then whether to track.
-- Returns a character per key: 1 applied, 0 rejected, ? another type than string.
local keys, args, verdicts = KEYS, ARGV, {}
for i = 1, #keys do
  local key, expected, change = keys[i], args[4 * i - 3], args[4 * i - 2]
  -- GETEX counts as a write, so it tracks nothing, a demoted primary refuses it, and a full Redis
  -- lets the rest of the script through.
  local found = tolerate('WRONGTYPE', try('GETEX', key))
  if found == nil then
    verdicts[i] = '?'
  elseif expected == '' and not found or expected ~= '' and found and string.sub(found, 1, #expected) == expected then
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
