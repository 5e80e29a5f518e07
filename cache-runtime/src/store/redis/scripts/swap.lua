-- Compare and swap. ARGV: expected head, change, bytes and life, per key; then whether to track.
-- Returns a character per key: 1 applied, 0 rejected.
local keys, args, verdicts = KEYS, ARGV, {}
for i = 1, #keys do
  local key, expected, change = keys[i], args[4 * i - 3], args[4 * i - 2]
  -- GETEX counts as a write, so it tracks nothing, a demoted primary refuses it, and a full Redis
  -- lets the rest of the script through.
  local found = tolerate('WRONGTYPE', try('GETEX', key)) or ''
  if found == expected or (expected ~= '' and string.sub(found, 1, #expected) == expected) then
    verdicts[i] = '1'
    if change == 'set' then
      set(key, args[4 * i - 1], args[4 * i])
    elseif change == 'patch' then
      call('SETRANGE', key, 0, args[4 * i - 1])
      call('PEXPIRE', key, args[4 * i], 'GT')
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
